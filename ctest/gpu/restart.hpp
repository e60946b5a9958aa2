#pragma once

namespace fmha::testing {

// From now on, a test that crashes or leaves the GPU unusable makes the process start afresh with
// the tests that are left. Those of the same instance are passed over.
void restart_after_faults();

// How often that has happened. Each time is a failure, whatever the later tests give.
int restart_count();

}  // namespace fmha::testing
