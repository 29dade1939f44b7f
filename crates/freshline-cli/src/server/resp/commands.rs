//! What each command does, and who may send it.

use std::io;
use std::ops::Range;

use freshline::{Json, Tag};

use super::Session;
use super::decode::Words;
use super::encode::Refusal;
use super::pipeline::{Kind, locate};
use crate::server::access::Role;
use crate::server::catalog::Catalog;
use crate::server::state::BATCH_ITEMS;

/// Longer than the name of any command.
const NAME_BYTES: usize = 24;

/// The commands since a `MULTI`.
#[derive(Default)]
pub(super) struct Queue {
    commands: Vec<(Vec<u8>, Vec<Range<usize>>)>,
    bytes: usize,
    words: usize,
    overflowed: bool,
}

impl Queue {
    pub(super) fn memory(&self) -> usize {
        self.bytes + self.words * size_of::<Range<usize>>()
    }
}

impl Session<'_> {
    /// Leaves a sound read to wait for its neighbours. Gives false for any other command.
    pub(super) fn wait_as_read(&mut self, catalog: &Catalog, mut words: Words) -> bool {
        let kind =
            words.next().and_then(read_kind).filter(|_| self.role >= Role::Reader && self.queue.is_none());
        kind.is_some_and(|kind| {
            self.pipeline.batch.len() < BATCH_ITEMS && self.pipeline.add(catalog, kind, words).is_ok()
        })
    }

    /// Runs a command, or queues it after a `MULTI`.
    ///
    /// Some clients wrap every pipeline in `MULTI` and `EXEC`. Here that makes a batch, and no transaction.
    pub(super) async fn accept(
        &mut self,
        catalog: &Catalog,
        words: Words<'_>,
        limit: usize,
    ) -> io::Result<()> {
        let Some(name) = { words }.next() else { return Ok(()) };
        let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
        let Some(mut queue) = self.queue.take().filter(|_| !is("QUIT") && !is("RESET")) else {
            return self.execute(catalog, words).await;
        };
        self.pipeline.answer(catalog).await?;
        let replies = &mut self.pipeline.replies;
        if is("DISCARD") {
            replies.status("OK");
        } else if is("EXEC") && queue.overflowed {
            replies.refuse(
                &"EXECABORT the commands were too many or too large, and none ran: split them".into(),
            );
        } else if is("EXEC") {
            replies.array(queue.commands.len());
            for (bytes, ranges) in &queue.commands {
                let words = Words { bytes, ranges };
                if !self.wait_as_read(catalog, words) {
                    self.execute(catalog, words).await?;
                }
            }
        } else if is("MULTI") {
            replies.refuse(&"ERR MULTI calls can not be nested: send EXEC or DISCARD".into());
            self.queue = Some(queue);
        } else {
            queue.overflowed |=
                queue.bytes + words.bytes.len() > limit || queue.commands.len() == BATCH_ITEMS;
            if !queue.overflowed {
                (queue.bytes, queue.words) = (queue.bytes + words.bytes.len(), queue.words + words.len());
                queue.commands.push((words.bytes.to_vec(), words.ranges.to_vec()));
            }
            replies.status("QUEUED");
            self.queue = Some(queue);
        }
        Ok(())
    }

    /// Runs a command after all that came before it.
    async fn execute(&mut self, catalog: &Catalog, words: Words<'_>) -> io::Result<()> {
        self.pipeline.answer(catalog).await?;
        if let Err(refusal) = self.command(catalog, words).await {
            self.pipeline.replies.refuse(&refusal);
        }
        self.pipeline.send_if_long().await
    }

    async fn command(&mut self, catalog: &Catalog, mut words: Words<'_>) -> Result<(), Refusal> {
        let word = words.next().unwrap_or_default();
        let name = String::from_utf8_lossy(&word[..word.len().min(NAME_BYTES)]).to_ascii_uppercase();
        self.admit(match name.as_str() {
            "AUTH" | "HELLO" | "QUIT" | "RESET" => Role::Anyone,
            "DEL" | "UNLINK" => Role::Admin,
            _ => Role::Reader,
        })?;
        if let Some(kind) = read_kind(word) {
            return self.pipeline.add(catalog, kind, words);
        }
        let (node, replies) = (&self.server.node, &mut self.pipeline.replies);
        let arguments: Vec<&[u8]> = words.collect();
        match (name.as_str(), arguments.as_slice()) {
            ("DEL" | "UNLINK", keys @ [_, ..]) => {
                let tag = |key: &&[u8]| {
                    locate(catalog, key).and_then(|(at, key)| catalog.caches[at].cache.tag(&key))
                };
                node.invalidate(keys.iter().map(tag).collect::<Result<Vec<Tag>, _>>()?).await?;
                replies.integer(keys.len());
            }
            ("FRESHLINE.FILL", [key, token, value, tags @ ..]) => {
                let (at, key) = locate(catalog, key)?;
                let value =
                    (!value.eq_ignore_ascii_case(b"ABSENT")).then(|| Json::parse(value)).transpose()?;
                let tag = |written| match std::str::from_utf8(written) {
                    Ok(text) => text.parse(),
                    Err(_) => Err(freshline::Error::Input("a tag must be UTF-8".into())),
                };
                let tags = tags.iter().map(|it| tag(it)).collect::<Result<Vec<Tag>, _>>()?;
                let token = String::from_utf8_lossy(token);
                catalog.caches[at].cache.fill_with_tags(&key, value, &*token, &tags).await?;
                replies.status("OK");
            }
            ("FRESHLINE.FILL", _) => {
                return Err(
                    "ERR wrong number of arguments: write FRESHLINE.FILL key token json|ABSENT [tag...]"
                        .into(),
                );
            }
            ("FRESHLINE.TOKEN", []) => replies.text(node.token().await?.to_string()),
            ("FRESHLINE.SETTLE", []) => replies.text(node.settle().await?.to_string()),
            ("MULTI", []) => {
                self.queue = Some(Queue::default());
                replies.status("OK");
            }
            (name, arguments) => self.handshake(name, arguments)?,
        }
        Ok(())
    }

    pub(super) fn admit(&self, needed: Role) -> Result<(), Refusal> {
        if self.role >= needed {
            return Ok(());
        }
        self.server.count_denial();
        Err(match self.role {
            Role::Anyone => "NOAUTH Authentication required: give the server's token as the password".into(),
            _ => "NOPERM this command invalidates: give the server's admin_token as the password".into(),
        })
    }
}

fn read_kind(name: &[u8]) -> Option<Kind> {
    let kinds = [
        ("GET", Kind::Get),
        ("MGET", Kind::Many),
        ("EXISTS", Kind::Exists),
        ("FRESHLINE.GET", Kind::Detailed),
    ];
    kinds.into_iter().find(|(word, _)| name.eq_ignore_ascii_case(word.as_bytes())).map(|(_, kind)| kind)
}
