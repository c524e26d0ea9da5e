#include "epochs_test.cpp"
#include "locks_test.cpp"
#include "order_test.cpp"
#include "rma_test.cpp"
