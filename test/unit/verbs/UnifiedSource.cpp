#include "adapter_test.cpp"
#include "node_cache_test.cpp"
#include "port_choice_test.cpp"
