//! What is not wrong with an installation yet, but needs an operator's attention.

use std::sync::Arc;
use std::time::Duration;

use freshline_core::{Result, Span};
use serde::Deserialize;

use crate::postgres::connection::{Pool, seconds};
use crate::postgres::storage::manifest;
use crate::settings::Settings;

/// How far running nodes may fall behind with pruning before that is reported.
const PRUNING_SLACK: Duration = Duration::from_secs(300);

/// From `concerns.sql`.
#[derive(Deserialize)]
struct Concerns {
    oldest_seconds: Option<f64>,
    log_size: String,
    has_nodes: bool,
    publications: Vec<String>,
    is_on_a_path: bool,
    unreadable: Vec<String>,
}

pub(crate) async fn warnings(pool: &Arc<Pool>, settings: &Settings) -> Result<Vec<String>> {
    if !settings.log || !pool.in_snapshot(async |connection| manifest::is_current(connection).await).await? {
        return Ok(Vec::new());
    }
    let concerns: Concerns = pool.json(include_str!("concerns.sql"), &[&settings.namespace]).await?;
    Ok(concerns.in_words(settings.log_retention))
}

impl Concerns {
    fn in_words(&self, retention: Duration) -> Vec<String> {
        let overdue =
            retention.saturating_mul(2) + if self.has_nodes { PRUNING_SLACK } else { Duration::ZERO };
        let unpruned = self.oldest_seconds.map(seconds).filter(|oldest| *oldest > overdue).map(|oldest| {
            format!(
                "the change log takes {} and reaches back {}, although log_retention is {}. It is only pruned while \
                 a node or relay runs, and as far as subscribers have come: start one, or run `freshline uninstall`",
                self.log_size,
                Span(Duration::from_secs(oldest.as_secs())),
                Span(retention)
            )
        });
        let published = self.publications.iter().map(|name| {
            format!(
                "the publication {name} includes Freshline's tables, which stops a subscriber that lacks them: \
                 take them out of it, or if it is FOR ALL TABLES, run `freshline install`"
            )
        });
        let on_a_path = self.is_on_a_path.then(|| {
            "the role freshline has Freshline's schema in its search path as \"$user\", so its CREATE statements \
             go there: run ALTER ROLE freshline SET search_path = public"
                .to_owned()
        });
        let unreadable = self.unreadable.iter().map(|table| {
            format!(
                "this role may not select the logged columns of {table} in every row, so each change there counts as \
                 a change to the whole table: grant it SELECT on them, or under row security on \
                 freshline.freshline_log"
            )
        });
        unpruned.into_iter().chain(published).chain(on_a_path).chain(unreadable).collect()
    }
}
