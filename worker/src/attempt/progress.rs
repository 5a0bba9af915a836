//! Notes an apply's progress by resource. The run's page shows it, and the merge request lists what
//! was created if the worker vanishes.
//!
//! Like the log, the notes go to disk first, and from there to the server.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use sluice_model::limits::MB;
use sluice_model::progress::ProgressNote;
use sluice_plan::{LineSplitter, Masker, note_in};
use tokio::sync::Notify;

use crate::client::RunClient;

pub struct ProgressNotes {
    file: File,
    sent: AtomicU64,
    has_unsent: Notify,
    /// The parser of the engine's output, which is `None` until the apply starts.
    parser: Mutex<Option<Parser>>,
}

struct Parser {
    lines: LineSplitter,
    masker: Masker,
    are_ids_private: bool,
}

impl ProgressNotes {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        Ok(Self { file, sent: 0.into(), has_unsent: Notify::new(), parser: Mutex::default() })
    }

    /// Starts taking notes. `are_ids_private` says that the apply makes secrets which `masker`
    /// cannot know.
    pub fn start(&self, masker: Masker, are_ids_private: bool) {
        let parser = Parser { lines: LineSplitter::default(), masker, are_ids_private };
        *self.parser.lock().unwrap_or_else(PoisonError::into_inner) = Some(parser);
    }

    /// Takes the next piece of the engine's standard output.
    pub fn read(&self, output: &[u8]) {
        let mut parser = self.parser.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(Parser { lines, masker, are_ids_private }) = &mut *parser else { return };
        for note in lines.push(output).iter().filter_map(|line| note_in(line, masker)) {
            let is_id_private = *are_ids_private && note.id.is_some();
            let at = Some(chrono::Utc::now());
            if let Err(error) = self.append(&ProgressNote { is_id_private, at, ..note }) {
                tracing::warn!(%error, "cannot note an apply's progress");
            }
            self.has_unsent.notify_one();
        }
    }

    fn append(&self, note: &ProgressNote) -> io::Result<()> {
        (&self.file).write_all((serde_json::to_string(note)? + "\n").as_bytes())
    }

    /// Sends each new note to the server, and never returns.
    pub async fn stream_to(&self, client: &RunClient) {
        loop {
            self.has_unsent.notified().await;
            self.flush_to(client).await;
        }
    }

    /// Sends the unsent notes, until the server has them all or refuses more.
    pub async fn flush_to(&self, client: &RunClient) {
        loop {
            let (start, mut piece) = (self.sent.load(Relaxed), vec![0; MB / 8]);
            let Ok(length @ 1..) = self.file.read_at(&mut piece, start) else { return };
            piece.truncate(length);
            if client.append_progress(start, piece.into()).await.is_err() {
                return;
            }
            self.sent.store(start + length as u64, Relaxed);
        }
    }
}
