#include "host/base/console.h"

#include <unistd.h>
#include <utf8proc.h>

// Each control character but those in `spared` becomes "?". So does a byte that is not UTF-8, since a terminal may take
// it for a C1 control. Gives the new length.
static int64_t disarm(char *to, const char *text, int64_t bytes, const char *spared) {
    int64_t count = 0;
    for (int64_t at = 0, length; at<bytes; at += length> 0 ? length : 1) {
        int32_t c;
        length = utf8proc_iterate((const uint8_t *)text + at, bytes - at, &c);
        if (length <= 0 || (c >= 0x7f && c < 0xa0) || (c < ' ' && !(c && strchr(spared, c))))
            to[count++] = '?';
        else
            for (int64_t i = 0; i < length; i++) to[count++] = text[at + i];
    }
    return count;
}

static _Thread_local bool muted;

void tn_mute(bool mute) { muted = mute; }

void tn_print(FILE *stream, const char *format, ...) {
    if (muted) return;
    char line[2 * TN_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    line[disarm(line, line, (int64_t)strlen(line), "\n")] = '\0';
    fprintf(stream, "%s%s\n", stream == stderr && isatty(STDERR_FILENO) ? "\r\033[K" : "", line);
}

void tn_print_text(FILE *stream, const char *text, int64_t bytes) {
    if (!isatty(fileno(stream))) {
        fwrite(text, 1, (size_t)bytes, stream);
        return;
    }
    for (int64_t at = 0, end; at < bytes; at = end) {
        char character[4];
        for (end = at + 1; end < bytes && end - at < (int64_t)sizeof character && (text[end] & 0xc0) == 0x80;) end++;
        fwrite(character, 1, (size_t)disarm(character, text + at, end - at, "\t\n"), stream);
    }
}
