//! The worker's first thread. However the node ends, this process exits with 0 or 1: anything else
//! would make Postgres restart every backend.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use pgrx::bgworkers::{
    BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime, SignalWakeFlags,
};
use pgrx::prelude::*;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::host::{self, Event};
use crate::link::Status;
use crate::settings::{self, Settings};

const RESTART_AFTER: Duration = Duration::from_secs(5);
/// A node that has not stopped by then is left as it is. Its WAL has all that it acknowledged.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);
/// Lines of the log that may wait for this thread. More are dropped.
const EVENTS_MAX: usize = 1024;

/// The exit code says whether Postgres starts the worker again.
#[derive(Clone, Copy)]
enum Exit {
    ForGood = 0,
    Restart = 1,
}

pub(crate) fn register() {
    BackgroundWorkerBuilder::new("pico")
        .set_library("pico")
        .set_function("pico_worker")
        .enable_shmem_access(None)
        .set_start_time(BgWorkerStartTime::RecoveryFinished)
        .set_restart_time(Some(RESTART_AFTER))
        .load();
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn pico_worker(_argument: pg_sys::Datum) {
    let mut status = Status { pid: std::process::id() as i32, node: None, ..Status::load() };
    let (exit, error) = match settings::read() {
        _ if is_server_stopping() => (Exit::ForGood, None),
        Ok(Some(settings)) => run(settings, &mut status),
        Ok(None) => (Exit::ForGood, Some("not starting, since pico.storage is not set".to_owned())),
        Err(error) => (Exit::Restart, Some(format!("cannot start: {error:#}"))),
    };
    error.iter().for_each(|error| say(error));
    save(&Status { node: None, last_error: error.or(status.last_error), ..status });
    // SAFETY: called on the process's first thread, with nothing of Postgres's held.
    unsafe { pg_sys::proc_exit(exit as i32) }
}

fn run(settings: Settings, status: &mut Status) -> (Exit, Option<String>) {
    save(status);
    let ((report, events), (stop, stopped)) = (mpsc::sync_channel(EVENTS_MAX), oneshot::channel());
    catch_panics(report.clone());
    let spawned = with_signals_blocked(|| {
        std::thread::Builder::new()
            .name("pico".to_owned())
            .spawn(move || host::run(settings, report, stopped))
    });
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGTERM);
    match spawned {
        Ok(_) => supervise(&events, stop, status),
        Err(error) => (Exit::Restart, Some(format!("cannot start a thread: {error}"))),
    }
}

fn supervise(
    events: &Receiver<Event>,
    stop: oneshot::Sender<()>,
    status: &mut Status,
) -> (Exit, Option<String>) {
    let (mut stop, mut give_up) = (Some(stop), None);
    let (exit, error) = 'serving: loop {
        // A smart shutdown sends no signal. It waits for all clients to leave, and the node is one.
        if (!BackgroundWorker::wait_latch(Some(POLL)) || is_server_stopping())
            && stop.take().is_some()
        {
            give_up = Some(Instant::now() + GRACE);
        }
        for event in events.try_iter().take(EVENTS_MAX) {
            match event {
                Event::Log(line) => say(&line),
                Event::Serving(node, address) => {
                    say(&format!("serving on {address}"));
                    status.node = Some(node);
                    save(status);
                }
                Event::Stopped => break 'serving (Exit::Restart, None),
                Event::Failed(error) => {
                    break 'serving (Exit::Restart, Some(settings::reword(&error)));
                }
                Event::Replaced => {
                    let error = "not restarting, since another process has taken this pico.node_id";
                    break 'serving (Exit::ForGood, Some(error.to_owned()));
                }
            }
        }
        if give_up.is_some_and(|at| Instant::now() >= at) {
            break (Exit::Restart, None);
        }
    };
    if is_server_stopping() { (Exit::ForGood, None) } else { (exit, error) }
}

/// A panic on one of the node's threads is a broken invariant. That thread goes no further, so what
/// it has locked stays locked, and the worker ends.
fn catch_panics(report: SyncSender<Event>) {
    let (first_thread, of_postgres) = (std::thread::current().id(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() == first_thread {
            return of_postgres(panic);
        }
        let _ = report.send(Event::Failed(format!("the node {panic}").replace('\n', " ")));
        loop {
            std::thread::park();
        }
    }));
}

/// A thread takes its signal mask from the one that starts it.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are written before they are read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}

fn is_server_stopping() -> bool {
    std::fs::read_to_string("postmaster.pid")
        .is_ok_and(|text| text.lines().any(|line| line.trim() == "stopping"))
}

fn say(line: &str) {
    log!("pico: {}", line.replace('\0', " "));
}

fn save(status: &Status) {
    if let Err(error) = status.save() {
        say(&format!("cannot write the worker's status: {error}"));
    }
}
