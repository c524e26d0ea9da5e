/* DTPools includes this from its configure script, and needs nothing else of it. */
#include "include/mpitestconf.h"
