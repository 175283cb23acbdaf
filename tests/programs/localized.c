// The host as part of a program that follows its user's locale. It refuses one that has a decimal point.
#include <locale.h>
#include <tenter/trainer.h>

// glibc's newlocale leaks its copy of LOCPATH, which the test has to set.
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:__argz_add_sep"; }

int main(int argc, char **argv) {
    return setlocale(LC_ALL, "") && *localeconv()->decimal_point == ',' ? tn_main(argc, argv) : 77;
}
