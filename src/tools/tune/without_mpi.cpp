#include "tools/tune/job.h"

int main(int argc, char** argv) {
    return tune_main(argc, argv, nullptr);
}
