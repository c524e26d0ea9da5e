#pragma once

// An invariant of ours, checked in test builds. What a user or a peer can get wrong needs fail().
#ifdef IB_RMA_ASSERTIONS
#undef NDEBUG
#include <cassert>
#define IB_RMA_ASSERT(condition) assert(condition)
#else
#define IB_RMA_ASSERT(condition) static_cast<void>(sizeof((condition) ? 0 : 1))
#endif
