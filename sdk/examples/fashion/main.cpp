/// Trains a network on Fashion-MNIST, on whichever device is selected. It links no backend.
#include "program.hpp"

int main(int argc, char** argv) { return fashion::run(argc, argv, "backplane-fashion"); }
