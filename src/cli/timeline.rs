//! `pcboot timeline`.

use std::path::PathBuf;

use clap::Args;

use super::output;
use super::status::Which;
use crate::engine::critical_path::critical_path;
use crate::engine::record::{Outcome, Record};
use crate::failure::{IoContext, Result};

const COLUMNS: u64 = 50;

#[derive(Args)]
pub struct Timeline {
    #[command(flatten)]
    which: Which,
    /// Also draw it into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

struct Chart {
    total_ms: u64,
    bars: Vec<Bar>,
    critical: Vec<String>,
}

struct Bar {
    name: String,
    start_ms: u64,
    length_ms: u64,
    outcome: Outcome,
    is_critical: bool,
}

impl Timeline {
    pub async fn run(self, json: bool) -> Result<u8> {
        let (record, _) = self.which.records().await?;
        let chart = Chart::new(&record);
        if let Some(file) = &self.svg {
            std::fs::write(file, chart.svg()).while_trying("write", file)?;
        }
        if json {
            output::json(&serde_json::json!({"steps": record.steps, "critical_path": chart.critical}));
        } else {
            output::text(&chart.text());
        }
        Ok(0)
    }
}

impl Chart {
    fn new(record: &Record) -> Self {
        // The record may be another machine's, and names go into a terminal and into XML.
        let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "?");
        let critical: Vec<_> = critical_path(record).iter().map(|step| plain(&step.name)).collect();
        let latest = record.steps.iter().filter_map(|step| step.end_ms.max(step.start_ms)).max();
        let total_ms = record.elapsed_ms.max(latest).unwrap_or(0).max(1);
        let bars = record.steps.iter().filter_map(|step| {
            let (name, start_ms) = (plain(&step.name), step.start_ms?);
            let length_ms = step.end_ms.unwrap_or(total_ms).saturating_sub(start_ms);
            Some(Bar { is_critical: critical.contains(&name), name, start_ms, length_ms, outcome: step.outcome })
        });
        Self { total_ms, bars: bars.collect(), critical }
    }

    fn scale(&self, milliseconds: u64, width: u64) -> u64 {
        (u128::from(milliseconds) * u128::from(width) / u128::from(self.total_ms)) as u64
    }

    fn summary(&self) -> String {
        format!("{} in all. Critical path: {}", output::seconds(self.total_ms), self.critical.join(" → "))
    }

    fn text(&self) -> String {
        let rows = self.bars.iter().map(|bar| {
            let start = self.scale(bar.start_ms, COLUMNS).min(COLUMNS - 1);
            let length = (self.scale(bar.start_ms + bar.length_ms, COLUMNS) - start).max(1);
            let drawn = " ".repeat(start as usize) + &if bar.is_critical { "█" } else { "░" }.repeat(length as usize);
            [
                bar.name.clone(),
                format!("{drawn:0$}", COLUMNS as usize),
                output::seconds(bar.length_ms),
                bar.outcome.to_string(),
            ]
        });
        format!("{}\n{}", output::table(["STEP", "", "TOOK", "OUTCOME"], rows), self.summary())
    }

    fn svg(&self) -> String {
        const LEFT: u64 = 125;
        const WIDTH: u64 = 560;
        let height = 24 * self.bars.len() + 52;
        let row = |(index, bar): (usize, &Bar)| {
            let (y, x, width) =
                (12 + 24 * index, LEFT + self.scale(bar.start_ms, WIDTH), self.scale(bar.length_ms, WIDTH).max(2));
            let fill = match (bar.outcome, bar.is_critical) {
                (Outcome::Failed, _) => "#cf222e",
                (_, true) => "#0969da",
                (_, false) => "#afb8c1",
            };
            let (baseline, end, took) = (y + 13, x + width + 6, output::seconds(bar.length_ms));
            format!(
                "<text x=\"12\" y=\"{baseline}\">{}</text>\
                 <rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"17\" rx=\"2\" fill=\"{fill}\"/>\
                 <text x=\"{end}\" y=\"{baseline}\" fill=\"#57606a\">{took}</text>\n",
                bar.name
            )
        };
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}<text x=\"12\" y=\"{}\">{}</text>\n</svg>\n",
            self.bars.iter().enumerate().map(row).collect::<String>(),
            height - 14,
            self.summary()
        )
    }
}
