#include "absence_test.cpp"
#include "protocols_test.cpp"
