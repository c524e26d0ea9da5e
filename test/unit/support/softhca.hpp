// softhca's functions for tests. Each throws on any other adapter.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace ib_rma::softhca {

template <class Function>
Function* exported(const char* name) {
    void* found = dlsym(RTLD_DEFAULT, name);
    if (found == nullptr) {
        fail("this runs only under softhca, which has ", name);
    }
    return reinterpret_cast<Function*>(found);
}

inline long objects() {
    return exported<long()>("softhca_objects")();
}

inline long failures() {
    return exported<long()>("softhca_failures")();
}

// Null disarms it.
inline void plan_failure(const char* plan) {
    if (exported<int(const char*)>("softhca_fail")(plan) != 0) {
        fail("softhca does not understand ", plan);
    }
}

}  // namespace ib_rma::softhca
