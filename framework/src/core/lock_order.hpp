/// The order of the framework's locks. A thread that holds one takes only those below it.
///
///  0. `Recording`               held while a graph with temporaries is queued, with its waits for
///                               room deferred; the outer one first
///  1. `ArenaState`              held while a block is allocated, which may wait for streams
///  2. a shared `BackendQueue`   owned from a command to its fence; nothing in between blocks
///  3. `StreamSet`               held while a queue or a stream is made
///  4. `Tracer`, `LoadedModule`, `NativeWatches`
///  5. `Order`                   the validator's
///  6. `Timeline`                guards its whole stream; never two, nor across a call to a backend
///                               or the host
///  7. `Allocator`               never two, nor across a call to a backend or a stream
///  8. `PhysicalDevice::calls`   held across each call to a backend that is not thread-safe
///  9. `TraceFile`, and every lock that is not listed here: nothing else is taken under those
/// 10. `process_mutex()`
/// 11. `log_mutex()`             held across the host's log handler
///
/// A thread waits for a stream, or pauses for `exit`, only while it holds none of 2 to 11. What a
/// lock guards is released after the lock is, since a destructor may call a backend.
///
/// `fork` holds 10 and 11. A child leaves alone every object that has one of the others.
#pragma once
