//! `pico admin check`: findings on stdout, and progress on a terminal.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::{HumanBytes, ProgressBar};
use pico_engine::{CheckEvent, CheckProgress};
use reqwest::Method;
use serde_json::Value;

use super::Api;
use crate::output::{notice, printable, say};

pub(super) async fn run(api: &Api, deep: bool) -> Result<()> {
    let mut response = api.send(Method::GET, &format!("/admin/check?deep={deep}"), None).await?;
    let bar = ProgressBar::new_spinner();
    bar.enable_steady_tick(Duration::from_millis(100));
    let (mut progress, mut damage, mut leaks) = (CheckProgress::default(), 0, 0);
    let mut unread = Vec::new();
    loop {
        let Some(end) = unread.iter().position(|&byte| byte == b'\n') else {
            let Some(chunk) = response.chunk().await? else {
                bail!("the node stopped before the check was done")
            };
            unread.extend(chunk);
            continue;
        };
        let line: Value = serde_json::from_slice(unread.drain(..=end).as_slice())?;
        let finding = match serde_json::from_value(line.clone()) {
            Ok(CheckEvent::Progress(now)) => {
                progress = now;
                bar.set_message(describe(progress));
                None
            }
            Ok(CheckEvent::Damage(what)) => {
                damage += 1;
                Some(format!("damage: {what}"))
            }
            Ok(CheckEvent::Leak(what)) => {
                leaks += 1;
                Some(format!("leak: {what}"))
            }
            _ => None,
        };
        if let Some(text) = if api.prints_json { Some(line.to_string()) } else { finding } {
            bar.suspend(|| say!("{}", printable(&text)))?;
        }
        if let Some(error) = line["error"].as_str() {
            bail!("the check could not finish: {error}");
        } else if line["done"] == true {
            break;
        }
    }
    bar.finish_and_clear();
    notice!("checked {}", describe(progress));
    ensure!(damage + leaks == 0, "the check failed: damage={damage} leaks={leaks}");
    notice!("no damage and no leaks");
    Ok(())
}

fn describe(
    CheckProgress { partitions, extents, objects, verified_bytes, .. }: CheckProgress,
) -> String {
    format!(
        "{partitions} partitions, {extents} extents, {objects} objects; {} verified",
        HumanBytes(verified_bytes)
    )
}
