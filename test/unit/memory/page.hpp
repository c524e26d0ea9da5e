#pragma once

#include "memory/pages.hpp"

inline const size_t kPage = ib_rma::page_size();
