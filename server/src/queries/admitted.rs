//! A query whose turn has come, and the three ways to run it.

use std::io::Write;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tokio_util::bytes::Bytes;

use super::budget::Reservation;
use super::output::{Output, OutputWriter, charge_to_budget};

/// What a query reads, and its share of the budget.
pub struct Admitted<I> {
    pub input: I,
    pub reservation: Reservation,
}

impl<I: Send + 'static> Admitted<I> {
    /// Answers a question whose answer is small.
    pub async fn query<T: Send + 'static>(self, question: impl FnOnce(&I) -> Result<T> + Send + 'static) -> Result<T> {
        self.run(|input, _reservation| question(input)).await
    }

    /// Makes the body of a reply, which counts against the budget until it has been sent.
    pub async fn reply(self, encode: impl FnOnce(&I) -> Result<Vec<u8>> + Send + 'static) -> Result<Bytes> {
        self.run(|input, reservation| Ok(charge_to_budget(encode(input)?, reservation))).await
    }

    /// For output that can be far larger than its input. It is written as it is read, and never stored.
    pub async fn stream(self, write: impl FnOnce(&I, &mut dyn Write) -> Result<()> + Send + 'static) -> Result<Output> {
        let (sender, pieces) = mpsc::channel(1);
        self.start(move |input, reservation| {
            let mut writer = OutputWriter::new(sender, reservation);
            let outcome = write(input, &mut writer);
            writer.finish(outcome);
        })?;
        Output::receive(pieces).await
    }

    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&I, Reservation) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        self.start(move |input, reservation| drop(sender.send(work(input, reservation))))?;
        answer.await.context("the query has crashed")?
    }

    /// Starts the query on a thread of its own.
    ///
    /// On the runtime's pool, queries would wander over many threads, and malloc keeps freed memory for each thread.
    /// A new thread takes over the memory of one that has ended.
    fn start(self, work: impl FnOnce(&I, Reservation) + Send + 'static) -> Result<()> {
        let Self { input, reservation } = self;
        std::thread::Builder::new().name("query".into()).spawn(move || work(&input, reservation))?;
        Ok(())
    }
}
