//! The change log and the registry, over a link.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use async_trait::async_trait;
use freshline_core::backend::{
    Columns, Invalidation, Log, Member, Membership, NodeId, Operations, Origin, Poll, Position, Record,
    Registry, Resolved, Triggers,
};
use freshline_core::{Error, Result, Tag};
use tokio::sync::mpsc;

use super::{Call, Link, Model, Server, Table};

#[async_trait]
impl Log for Link {
    async fn poll(&self, from: Option<&Position>, member: Option<NodeId>) -> Result<Poll> {
        static LOOKS: AtomicU64 = AtomicU64::new(1);
        let look = |model: &Model| (LOOKS.fetch_add(1, Relaxed), model.database.lock().poll(from, member));
        let (look, (poll, untriggered)) = self.call(Call::Poll, look).await?;
        self.learn_coverage(look, untriggered);
        Ok(poll)
    }

    async fn position(&self) -> Result<Position> {
        self.call(Call::Position, |model| model.database.position()).await
    }

    async fn append(&self, invalidations: &[Invalidation], origin: &Origin) -> Result<()> {
        let (invalidations, origin) = (invalidations.to_vec(), origin.clone());
        self.write(Call::Append, move |model| {
            let mut state = model.database.lock();
            if let Origin::Operator { actor, reason } = origin {
                let tags = invalidations.iter().map(|each| each.tag.clone()).collect();
                state.records.push(Record { at: SystemTime::now(), actor, reason, tags });
            }
            state.commit(
                invalidations.into_iter().map(|each| (each.tag, Columns::ALL, each.version)).collect(),
            );
        })
        .await
    }

    /// Nothing is ever due: a test prunes with [`Database::prune`](super::Database::prune).
    async fn prune(&self) -> Result<()> {
        Ok(())
    }

    fn registry(&self) -> Option<&dyn Registry> {
        Some(self)
    }

    fn triggers(&self) -> Option<&dyn Triggers> {
        if self.model().settings.triggers { Some(self) } else { None }
    }

    fn operations(&self) -> &dyn Operations {
        self
    }
}

impl Triggers for Link {
    fn resolve(&self, tag: &Tag) -> Result<Resolved> {
        let unwatched = || Error::Config(format!("{tag} is not watched"));
        let table = Table::ALL.into_iter().find(|table| table.name() == tag.table_name());
        let table = table.ok_or_else(unwatched)?;
        let tag = match tag.column_and_value() {
            None => tag.clone(),
            Some((column @ ("id" | "owner"), value)) => Tag::row(table.name(), column, integer(value)?),
            Some(_) => return Err(unwatched()),
        };
        Ok(Resolved { tag, columns: Columns::DATA, covered: self.is_covered(table) })
    }

    fn resolve_columns(&self, _: &Tag, _: &[String]) -> Result<Columns> {
        Ok(Columns::ALL)
    }

    fn is_versioned_by(&self, _: &Tag, _: &str) -> bool {
        true
    }
}

#[async_trait]
impl Operations for Link {
    async fn records(&self, limit: usize) -> Result<Vec<Record>> {
        self.call(Call::Notes, |model| {
            model.database.lock().records.iter().rev().take(limit).cloned().collect()
        })
        .await
    }

    async fn reply(&self, question: &str, node: NodeId, text: &str) -> Result<()> {
        let (key, text) = ((question.to_owned(), node), text.to_owned());
        self.write(Call::Notes, |model| drop(model.database.lock().answers.insert(key, text))).await
    }

    async fn replies(&self, question: &str) -> Result<Vec<String>> {
        self.call(Call::Notes, |model| {
            let state = model.database.lock();
            state
                .answers
                .iter()
                .filter(|((asked, _), _)| asked == question)
                .map(|(_, text)| text.clone())
                .collect()
        })
        .await
    }
}

pub(super) fn integer(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Error::Input("the column holds integers".into()))
}

impl Link {
    async fn change_members(
        &self,
        call: Call,
        change: impl FnOnce(&mut Vec<Member>) + Send + 'static,
    ) -> Result<()> {
        self.write(call, |model| model.database.lock().change_members(change)).await
    }
}

#[async_trait]
impl Registry for Link {
    async fn register(&self, id: NodeId) -> Result<()> {
        self.change_members(Call::Register, move |rows| {
            rows.retain(|row| row.id != id);
            rows.push(Member { id, expelled: false, acknowledged: None });
        })
        .await
    }

    async fn remove(&self, members: &[NodeId]) -> Result<()> {
        let members = members.to_vec();
        self.change_members(Call::Deregister, move |rows| rows.retain(|row| !members.contains(&row.id))).await
    }

    async fn expel(&self, members: &[NodeId]) -> Result<()> {
        let members = members.to_vec();
        self.change_members(Call::Expel, move |rows| {
            rows.iter_mut().for_each(|row| row.expelled |= members.contains(&row.id));
        })
        .await
    }

    async fn acknowledge(&self, member: NodeId, position: &Position) -> Result<()> {
        let acknowledged = Some((position.epoch, position.order()));
        self.change_members(Call::Acknowledge, move |rows| {
            rows.iter_mut().filter(|row| row.id == member).for_each(|row| row.acknowledged = acknowledged);
        })
        .await
    }

    async fn membership(&self) -> Result<Membership> {
        self.call(Call::Membership, |model| model.database.lock().membership()).await
    }

    async fn signal(&self, text: &str) -> Result<()> {
        let text = text.to_owned();
        self.write(Call::Signal, |model| drop(model.database.signals.send(text))).await
    }

    async fn listen(&self, signals: mpsc::Sender<String>) -> Result<()> {
        let (mut sent, mut earlier) = (self.model().database.signals.subscribe(), Vec::new());
        while let Ok(text) = sent.recv().await {
            self.pass(Server::Log).await?;
            let faults = self.faults();
            if fastrand::f64() >= faults.lost_signals {
                signals.try_send(text.clone()).ok();
            }
            earlier.push(text);
            if fastrand::f64() < faults.repeated_signals {
                signals.try_send(earlier[fastrand::usize(..earlier.len())].clone()).ok();
            }
        }
        Ok(())
    }
}
