#include "error.cpp"
#include "layout.cpp"
#include "placement.cpp"
#include "settings.cpp"
