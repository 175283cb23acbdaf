// Has DuckDB write a Parquet file's rows as JSON lines. Its library is looked for when it is needed, so Tenter builds
// and runs without it, and finds one that is installed later.
#ifndef PARQUET_DUCKDB_H
#define PARQUET_DUCKDB_H

// The first character of each line that it writes.
enum { DUCKDB_COUNT = '#', DUCKDB_ROW = '{', DUCKDB_END = '.', DUCKDB_MISSING = '?', DUCKDB_FAILED = '!' };

// Writes the count of rows, the rows and the end to `output`; or, at any point, a line with the cause of a failure. It
// frees nothing, being meant for a process of its own.
void duckdb_convert(int input, int output);

#endif
