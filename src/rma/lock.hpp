// A fair readers-writer lock in one 64-bit word that is only ever added to.
#pragma once

#include <cstdint>

namespace ib_rma::rma {

class LockWord {
public:
    // Atomically. Returns the word as it was.
    virtual uint64_t add(uint64_t amount) = 0;
    // Comes between two looks at a lock that is taken.
    virtual void idle() = 0;

protected:
    ~LockWord() = default;
};

// Each waits for the lock, and returns the amount whose addition releases it.
uint64_t lock_exclusive(LockWord& word);
// The reader keeps `history`, at first 0, for each word.
uint64_t lock_shared(LockWord& word, bool holds_others, uint32_t& history);

}  // namespace ib_rma::rma
