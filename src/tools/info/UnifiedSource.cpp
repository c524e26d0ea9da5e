#include "main.cpp"
#include "report.cpp"
#include "self_test.cpp"
#include "survey.cpp"
