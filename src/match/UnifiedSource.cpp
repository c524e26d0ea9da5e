#include "collective_matcher.cpp"
#include "matcher.cpp"
