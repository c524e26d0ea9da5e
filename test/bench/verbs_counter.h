/* What verbs_counter.so offers a benchmark, as the symbol `verbs_counts`. */
#pragma once

struct verbs_counts {
    _Atomic unsigned long long doorbells; /* calls of ibv_post_send */
    _Atomic unsigned long long requests;  /* the work requests in them */
};
