//! A client's connection, and what it is doing now.
//!
//! A connection only notes its phase, which costs no timer and no clock reading. Its listener looks at the
//! notes now and then, and ends a connection that has been in one phase for too long.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::budget::Claim;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// It has not yet shown that it is a client.
    New,
    /// Between requests.
    Idle,
    /// Part of a request has come. More bytes do not restart this phase, so trickling them gains nothing.
    Receiving,
    /// The client waits for the server.
    Working,
    /// The server waits for the client to take its answer.
    Sending,
}

const PHASES: [Phase; 5] = [Phase::New, Phase::Idle, Phase::Receiving, Phase::Working, Phase::Sending];

/// The phase in the low byte, and above it how often a phase has begun. Only its connection writes it.
#[derive(Default)]
pub(super) struct Activity(AtomicU64);

impl Activity {
    pub(super) fn begin(&self, phase: Phase) {
        self.0.store(((self.mark() >> 8) + 1) << 8 | phase as u64, Ordering::Relaxed);
    }

    /// Differs whenever a phase has begun.
    pub(super) fn mark(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn phase(&self) -> Phase {
        PHASES[(self.mark() & 0xff) as usize]
    }
}

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Pieces of up to this many bytes in all are joined, since one plain write is quicker than a vectored one.
const JOINED_BYTES: usize = 4096;

/// A socket that notes when a request begins to arrive, and when an answer has left.
pub(super) struct Wire {
    pub(super) stream: Stream,
    pub(super) activity: Arc<Activity>,
    head: Option<Head>,
    joined: Vec<u8>,
}

/// Counts the buffer in which hyper gathers a request's head. That stays as large as the largest head so far.
struct Head {
    claim: Claim,
    /// The activity's mark while the current head arrives.
    mark: u64,
    received: usize,
    largest: usize,
}

impl Wire {
    pub(super) fn new(stream: Stream, activity: Arc<Activity>, head_claim: Option<Claim>) -> Self {
        let head = head_claim.map(|claim| Head { claim, mark: 0, received: 0, largest: 0 });
        Self { stream, activity, head, joined: Vec::new() }
    }

    /// A long answer is flushed several times, and is still being sent after each but the last.
    fn note_write(&self, written: &Poll<io::Result<usize>>) {
        let phase = self.activity.phase();
        if phase == Phase::Idle || (phase == Phase::Sending && written.is_ready()) {
            self.activity.begin(Phase::Sending);
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (Self { stream, activity, head, .. }, before) = (self.get_mut(), to.filled().len());
        ready!(Pin::new(stream).poll_read(cx, to))?;
        if matches!(activity.phase(), Phase::New | Phase::Idle) {
            activity.begin(Phase::Receiving);
            head.iter_mut().for_each(|head| (head.mark, head.received) = (activity.mark(), 0));
        }
        if let Some(head) = head.as_mut().filter(|head| head.mark == activity.mark()) {
            head.received += to.filled().len() - before;
            head.largest = head.largest.max(head.received);
            head.claim.resize(head.largest).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(&written);
        written
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, joined, .. } = &mut *self;
        let written = if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= JOINED_BYTES {
            joined.clear();
            pieces.iter().for_each(|piece| joined.extend_from_slice(piece));
            Pin::new(stream).poll_write(cx, joined)
        } else {
            Pin::new(stream).poll_write_vectored(cx, pieces)
        };
        self.note_write(&written);
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if self.activity.phase() == Phase::Sending {
            self.activity.begin(Phase::Idle);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
