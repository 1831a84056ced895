//! What a query has written, on its way to the client. It counts against the memory budget until it has been sent.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::bytes::Bytes;

use super::budget::Reservation;

const PIECE_BYTES: usize = 1 << 20;

struct CountedBytes {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Ends the query's turn, and keeps as much of its reservation as the bytes need, for as long as they exist.
pub fn charge_to_budget(mut bytes: Vec<u8>, mut reservation: Reservation) -> Bytes {
    bytes.shrink_to_fit();
    reservation.keep_for_reply(bytes.len() as u64);
    Bytes::from_owner(CountedBytes { bytes, _memory: reservation })
}

pub enum Piece {
    More(Bytes),
    Last(Bytes),
}

/// Output of any length. A failure within its first piece is known before anything is sent.
pub enum Output {
    Whole(Bytes),
    /// It ends in an error if it is not complete.
    Stream(BoxStream<'static, Result<Bytes>>),
}

impl Output {
    pub async fn receive(mut pieces: mpsc::Receiver<Result<Piece>>) -> Result<Self> {
        let first = match next_piece(&mut pieces).await? {
            Piece::Last(bytes) => return Ok(Self::Whole(bytes)),
            Piece::More(bytes) => bytes,
        };
        let rest = stream::try_unfold(Some(pieces), |pieces| async move {
            let Some(mut pieces) = pieces else { return anyhow::Ok(None) };
            let piece =
                next_piece(&mut pieces).await.inspect_err(|error| tracing::error!("a reply was cut: {error:#}"));
            Ok(Some(match piece? {
                Piece::More(bytes) => (bytes, Some(pieces)),
                Piece::Last(bytes) => (bytes, None),
            }))
        });
        Ok(Self::Stream(stream::iter([Ok(first)]).chain(rest).boxed()))
    }
}

async fn next_piece(pieces: &mut mpsc::Receiver<Result<Piece>>) -> Result<Piece> {
    pieces.recv().await.context("the query has crashed")?
}

/// Writes no faster than the client reads, and fails once the client is gone.
pub struct OutputWriter {
    buffer: Vec<u8>,
    pieces: mpsc::Sender<Result<Piece>>,
    reservation: Reservation,
}

impl OutputWriter {
    pub fn new(pieces: mpsc::Sender<Result<Piece>>, reservation: Reservation) -> Self {
        Self { buffer: Vec::new(), pieces, reservation }
    }

    pub fn finish(self, outcome: Result<()>) {
        let last = outcome.map(|()| Piece::Last(charge_to_budget(self.buffer, self.reservation)));
        // It fails only if the client is gone.
        let _ = self.pieces.blocking_send(last);
    }
}

impl Write for OutputWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PIECE_BYTES {
            // From here on the client sets the pace, so other queries must not wait for this one's turn to end.
            self.reservation.keep_for_reply(self.reservation.bytes());
            let piece = Piece::More(std::mem::replace(&mut self.buffer, Vec::with_capacity(PIECE_BYTES)).into());
            self.pieces.blocking_send(Ok(piece)).map_err(|_| ErrorKind::BrokenPipe)?;
        }
        let length = bytes.len().min(PIECE_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use futures_util::TryStreamExt;
    use tokio::sync::oneshot;

    use super::*;
    use crate::test_app::TestApp;

    async fn output_of(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Result<Output> {
        let app = TestApp::new().await;
        let id = app.add_trace("shop", "main;f 1\n").await;
        app.node.indexes.stream(&id, |_, out| write(out)).await
    }

    #[tokio::test]
    async fn short_output_comes_whole_and_long_output_in_pieces() {
        let short = output_of(|out| Ok(out.write_all(b"short")?)).await;
        assert!(matches!(short, Ok(Output::Whole(bytes)) if bytes == "short"));

        let content: Vec<u8> = (0..2 * PIECE_BYTES + 7).map(|position| (position % 251) as u8).collect();
        let copy = content.clone();
        let Ok(Output::Stream(pieces)) = output_of(move |out| Ok(out.write_all(&copy)?)).await else { panic!() };
        assert!(pieces.try_collect::<Vec<_>>().await.unwrap().concat() == content);
    }

    #[tokio::test]
    async fn a_failure_never_looks_like_the_end() {
        let fail_after = |length| {
            output_of(move |out| {
                out.write_all(&vec![0; length])?;
                bail!("damaged")
            })
        };
        assert!(fail_after(PIECE_BYTES).await.is_err());
        let Ok(Output::Stream(pieces)) = fail_after(PIECE_BYTES + 1).await else { panic!() };
        assert_eq!(pieces.try_collect::<Vec<_>>().await.unwrap_err().to_string(), "damaged");
    }

    #[tokio::test]
    async fn unread_output_is_not_written() {
        let (report, written) = oneshot::channel();
        let unread = output_of(|out| {
            let piece = vec![0; PIECE_BYTES];
            report.send((0..100).take_while(|_| out.write_all(&piece).is_ok()).count()).unwrap();
            Ok(())
        });
        drop(unread.await.unwrap());
        // One piece was taken, one fits in the channel, and one in the writer.
        assert!(written.await.unwrap() <= 3);
    }
}
