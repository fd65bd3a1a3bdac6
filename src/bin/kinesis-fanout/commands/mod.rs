//! One file per command.

mod consume;
mod demo;
mod doctor;
#[cfg(unix)]
mod kcl;
mod put;
mod replay;
mod reset;
mod retire;
mod run;
mod schema;
mod simulate;
mod status;
mod streams;
mod worker;

use anyhow::Context;
use clap::{ArgMatches, CommandFactory, Subcommand};
use clap_complete::Shell;
pub(crate) use consume::{Consume, SUMMARY as CONSUME_SUMMARY};
use futures::FutureExt;
pub(crate) use worker::WorkerOptions;

use crate::{
    Cli,
    options::{AwsOptions, values::keyword},
    route_file::{Need, RouteFile},
    terminal,
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Read streams into a sink
    #[command(after_help = consume::EXAMPLES)]
    Consume(Box<consume::Consume>),
    /// Run the routes of a file side by side, each as a `consume`
    #[command(after_help = run::EXAMPLES)]
    Run(run::Run),
    /// Run a KCL MultiLang record processor, in place of the Java daemon
    #[command(after_help = kcl::EXAMPLES)]
    #[cfg(unix)]
    Kcl(Box<kcl::Kcl>),
    /// Send saved JSON lines through a sink, without Kinesis
    #[command(after_help = replay::EXAMPLES)]
    Replay(Box<replay::Replay>),
    /// Sample a stream, and print the columns that take its records
    #[command(after_help = schema::EXAMPLES)]
    Schema(Box<schema::Schema>),
    /// Watch two routes ride out backpressure, a stall and resharding, with no AWS account
    Demo(demo::Demo),
    /// Run a Kinesis simulator on loopback
    #[command(after_help = simulate::EXAMPLES)]
    Simulate(simulate::Simulate),
    /// Write lines into a stream
    #[command(after_help = put::EXAMPLES)]
    Put(put::Put),
    /// List the streams, or one's shards, retention and consumers
    #[command(after_help = streams::EXAMPLES)]
    Streams(streams::Streams),
    /// Show an application's shards, owners, checkpoints and lag
    #[command(after_help = status::EXAMPLES)]
    Status(status::Status),
    /// Rewind an application, or skip it ahead
    #[command(after_help = reset::EXAMPLES)]
    Reset(reset::Reset),
    /// Deregister an application's consumer, and delete its checkpoints
    #[command(after_help = retire::EXAMPLES)]
    Retire(retire::Retire),
    /// Check credentials, permissions, consumer slots and the store, and print the IAM policy
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(Box<doctor::Doctor>),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(kinesis-fanout completions bash)")]
    Completions {
        #[arg(value_parser = keyword::<Shell>())]
        shell: Shell,
    },
}

impl Command {
    pub(crate) fn threads(&self) -> usize {
        match self {
            Self::Consume(command) => command.worker.tuning.threads.into(),
            #[cfg(unix)]
            Self::Kcl(command) => command.worker.tuning.threads.into(),
            Self::Replay(command) => command.threads.get().into(),
            _ => 2,
        }
    }

    /// It comes before all else, since the file has the options of the process.
    pub(crate) fn load_file(&self, command_line: &ArgMatches) -> anyhow::Result<Option<RouteFile>> {
        match self {
            Self::Run(command) => command.file.load(Need::Jobs, command_line),
            Self::Doctor(command) => command.file.load(Need::Jobs, command_line),
            Self::Status(command) => command.file.load(Need::Targets, command_line),
            Self::Reset(command) => command.file.load(Need::Targets, command_line),
            Self::Retire(command) => command.file.load(Need::Targets, command_line),
            _ => Ok(None),
        }
    }

    pub(crate) async fn run(self, aws: &AwsOptions, file: Option<RouteFile>) -> anyhow::Result<()> {
        // As one future, they would be one huge function, which is slow to compile.
        let running = match self {
            Self::Run(command) => command.run(file.context("name a file of routes")?).boxed_local(),
            Self::Consume(command) => command.run(aws).boxed_local(),
            #[cfg(unix)]
            Self::Kcl(command) => command.run(aws).boxed_local(),
            Self::Replay(command) => command.run(aws).boxed_local(),
            Self::Schema(command) => command.run(aws).boxed_local(),
            Self::Demo(command) => command.run().boxed_local(),
            Self::Simulate(command) => command.run().boxed_local(),
            Self::Put(command) => command.run(aws).boxed_local(),
            Self::Status(command) => command.run(aws, file.as_ref()).boxed_local(),
            Self::Reset(command) => command.run(aws, file.as_ref()).boxed_local(),
            Self::Retire(command) => command.run(aws, file.as_ref()).boxed_local(),
            Self::Streams(command) => command.run(aws).boxed_local(),
            Self::Doctor(command) => command.run(aws, file.as_ref()).boxed_local(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "kinesis-fanout", &mut script);
                return Ok(terminal::print(String::from_utf8(script)?)?);
            }
        };
        running.await
    }
}
