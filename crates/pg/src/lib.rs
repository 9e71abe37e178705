//! A node inside Postgres, as a background worker. `docs/reference/postgres.md` describes it.
//!
//! Postgres is not thread-safe. So only the worker's first thread calls it or takes signals, and
//! the node runs on threads that do neither.
//!
//! | module | runs in | its job |
//! | --- | --- | --- |
//! | `settings` | the postmaster, and the worker | `pico.*`, and the configuration that they make |
//! | `worker` | the worker's first thread | starts and ends the node, and writes its log |
//! | `host` | the node's threads | runs the node |
//! | `reader` | the node's threads | answers `pico.read` |
//! | `functions` | backends | `pico.read` and `pico.status` |
//! | `link` | both | how backends reach the worker |

mod functions;
mod host;
mod link;
mod reader;
mod settings;
mod worker;

use pgrx::prelude::*;

pgrx::pg_module_magic!();

#[pg_guard]
extern "C-unwind" fn _PG_init() {
    // SAFETY: a flag that only this thread touches.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        settings::define();
        worker::register();
    }
}
