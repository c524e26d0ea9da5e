#include "interface_test.cpp"
#include "mlx5_test.cpp"
