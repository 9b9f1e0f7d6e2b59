#pragma once

/// Marks what libbackplane exports.
#define BACKPLANE_API __attribute__((visibility("default")))
