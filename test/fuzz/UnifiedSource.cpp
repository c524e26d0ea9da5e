#include "files.cpp"
#include "frame_examples.cpp"
#include "frames.cpp"
#include "handshakes.cpp"
