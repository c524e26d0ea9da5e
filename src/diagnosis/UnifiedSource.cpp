#include "summary.cpp"
#include "summary_picture.cpp"
#include "waits.cpp"
