#pragma once

#include "check.h"

/* The most memory that this process has had resident so far. */
static inline long long peak_resident_bytes(void) {
    static const char field[] = "VmHWM:";
    char line[200];
    long long kibibytes = 0;
    FILE* status = fopen("/proc/self/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status) != NULL) {
        if (strncmp(line, field, strlen(field)) == 0) {
            kibibytes = strtoll(line + strlen(field), NULL, 10);
        }
    }
    fclose(status);
    CHECK(kibibytes > 0);
    return kibibytes * KIB;
}
