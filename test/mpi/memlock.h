/* Sets a limit on locked memory that binds root too. */
#pragma once

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static inline void limit_locked_memory(rlim_t bytes) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct capabilities[2];
    struct rlimit limit;
    CHECK_EQ(syscall(SYS_capget, &header, capabilities), 0);
    capabilities[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    CHECK_EQ(syscall(SYS_capset, &header, capabilities), 0);
    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}
