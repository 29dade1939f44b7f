//! The group's rows, each of which compares a usual size with ten times that.

use anyhow::Result;

use crate::Options;
use crate::measure::{Samples, contender, interleave};
use crate::table::{Table, Target};

pub(super) struct Rows<'a> {
    options: &'a Options,
    table: &'a mut Table,
}

impl<'a> Rows<'a> {
    pub(super) fn new(options: &'a Options, table: &'a mut Table) -> Self {
        Self { options, table }
    }

    pub(super) fn options(&self) -> &'a Options {
        self.options
    }

    /// `time` gives the milliseconds that one size takes. A `#` in `what` stands for the larger size.
    pub(super) async fn add(
        &mut self,
        what: &str,
        usual: usize,
        time: impl AsyncFn(usize) -> Result<f64>,
    ) -> Result<()> {
        let [small, large] =
            interleave(self.options, [contender!(time(usual).await), contender!(time(usual * 10).await)])
                .await?;
        self.show(what, usual, &small, &large);
        Ok(())
    }

    pub(super) fn show(&mut self, what: &str, usual: usize, small: &Samples, large: &Samples) {
        let path = what.replace('#', &(usual * 10).to_string());
        self.table.compare(&path, large, ("a tenth of that", small), " ms", Target::AtMost(15.0));
    }
}
