/* For a program that stands in for a library's function, and calls the real one. */
#pragma once

#include <dlfcn.h>

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))
