//! The `pico` command. Data goes to stdout and notices to stderr. A failure exits with 1, and bad
//! usage with 2.

mod admin;
mod append;
mod append_all;
mod args;
mod attributes;
mod auth;
mod bench;
mod config;
mod credentials;
mod delete;
mod format;
mod globals;
mod head;
mod list;
mod logging;
mod output;
mod private_file;
mod profiles;
mod progress;
mod read;
mod restore;
mod serve;
mod store_flags;
mod streams;
mod subscribe;
mod target;
mod watch;

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};
use pico_client::Error;

use crate::args::{Cli, Command};
use crate::output::{TOKEN_ADVICE, notice, tls_advice};

/// Enough for the reads of files, SQLite, the WAL and a checkpoint, all at once.
const BLOCKING_THREADS: usize = 20;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::from_command_line();
    let log_format =
        if let Command::Serve(args) = &cli.command { Some(args.log_format) } else { None };
    logging::start(log_format);
    let mut runtime = match matches!(cli.command, Command::Serve(_) | Command::Restore(_)) {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    // On busy cores tokio starts far more threads than are at work, and the allocator keeps some MiB for each. With a
    // remote bucket they have no bound, since look-ups of its host that hang could take them all from the WAL.
    if matches!(&cli.command, Command::Serve(args) if args.stores.has_local_bucket()) {
        runtime.max_blocking_threads(BLOCKING_THREADS);
    }
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A thread that is stuck in a failing disk must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(|error| report(&error), |()| ExitCode::SUCCESS)
}

async fn run(Cli { globals, command }: Cli) -> Result<()> {
    match command {
        Command::Serve(args) => {
            serve::run(*args, globals.http_protocol()?.unwrap_or_default()).await
        }
        Command::Stream(command) => streams::run(&globals.client()?, command).await,
        Command::Append(args) => append::run(&globals, args).await,
        Command::AppendAll(args) => append_all::run(&globals.client()?, args).await,
        Command::Read(args) => read::read(&globals.client()?, args).await,
        Command::Tail(args) => read::tail(&globals.client()?, args).await,
        Command::Watch(args) => watch::run(&globals.client()?, args).await,
        Command::Subscribe(args) => subscribe::run(&globals.client()?, args).await,
        Command::Du(args) => admin::usage(&globals, args).await,
        Command::Bench(args) => bench::run(&globals, args).await,
        Command::Admin(args) => admin::run(&globals, args).await,
        Command::Backup(args) => admin::backup(&globals, args).await,
        Command::Restore(args) => restore::run(&globals, args).await,
        Command::Groups(args) => admin::groups(&globals, args).await,
        Command::Transactions(args) => admin::transactions(&globals, args).await,
        Command::Subscriptions(args) => admin::subscriptions(&globals, args).await,
        Command::Auth(command) => auth::run(&globals, command).await,
        Command::Config(command) => config::run(&globals, command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::describe(), "pico", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::describe(), &folder))
            .with_context(|| format!("cannot write man pages into {}", folder.display())),
    }
}

fn report(error: &anyhow::Error) -> ExitCode {
    // A closed stdout is no failure: its reader, such as `head`, has seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let advice = match error.downcast_ref::<Error>() {
        Some(Error::Connect { cause, .. }) => {
            tls_advice(cause).unwrap_or(". Is `pico serve` running?")
        }
        Some(Error::Refused(refusal))
            if refusal.status == 401 && refusal.message.contains("needs") =>
        {
            TOKEN_ADVICE
        }
        _ => "",
    };
    notice!("pico: {}{advice}", output::printable(&format!("{error:#}")));
    if error.is::<append::Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}
