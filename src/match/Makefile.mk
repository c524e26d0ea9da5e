libib_rma_core_la_SOURCES += \
    src/match/collective_matcher.cpp \
    src/match/collective_matcher.hpp \
    src/match/envelope.hpp \
    src/match/index.hpp \
    src/match/matcher.cpp \
    src/match/matcher.hpp \
    src/match/queue.hpp \
    src/match/split_matcher.hpp
