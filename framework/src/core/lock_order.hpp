/// The order of the framework's locks. A thread that holds one takes only those below it.
///
///  1. `ArenaState::mutex`       held while a block is allocated, which may wait for streams
///  2. `Queue::turn`             held from a command to its fence; nothing in between blocks
///  3. `DeviceState::mutex_`     held while a queue or a stream is made
///  4. `Tracer::mutex_`, `LoadedModule::mutex_`, `NativeWatches::mutex`
///  5. `Order::mutex`            the validator's
///  6. `StreamState::mutex_`     never two, nor across a call to a backend or the host
///  7. `Allocator::mutex_`       never two, nor across a call to a backend or a stream
///  8. `PhysicalDevice::calls`   held across each call to a backend that is not thread-safe
///  9. `TraceFile::mutex_`, and those under which nothing else is taken: `PlanCache`,
///     `ModuleCache`, `Constant`, `FencePool`, `HostAllocator` and `Block::others_mutex`
/// 10. `process_mutex()`
/// 11. `log_mutex()`             held across the host's log handler
///
/// A thread waits for a stream, or pauses for `exit`, only while it holds none of 2 to 11. What a
/// lock guards is released after the lock is, since a destructor may call a backend.
///
/// `fork` holds 10 and 11. A child leaves alone every object that has one of the others.
#pragma once
