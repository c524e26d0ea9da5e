#include "collectives_test.cpp"
#include "schedules_test.cpp"
