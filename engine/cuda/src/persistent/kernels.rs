//! The loaded kernels of a scan, which all its lengths share.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use ritornello_core::Result;
use ritornello_ir::kernel::Scan;
use ritornello_ir::scan::{Cell, NodeIndex};

use super::analysis::Analysis;
use super::tiling::Tiling;
use super::traffic::{Pattern, patterns};
use super::{search, source};
use crate::driver::{Context, Function, Launch};
use crate::{Cuda, Schedule, lock};

pub struct Kernels {
    pub tiling: Tiling,
    pub source: String,
    pub pack: Function,
    pub scan: Function,
    pub teams_per_launch: usize,
}

/// All that decides the search for a tiling, and the source.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    gpu: usize,
    tf32: bool,
    forced: Option<Schedule>,
    cell: Cell,
    batch: usize,
    stores: Vec<NodeIndex>,
    finals: Vec<usize>,
    views: Vec<Pattern>,
}

impl Kernels {
    /// As [`Self::best`], which takes many times as long as all else that a new length needs.
    pub fn remembered(cuda: &Cuda, scan: &Scan) -> Result<Option<Arc<Self>>> {
        static KNOWN: LazyLock<Mutex<HashMap<Key, Option<Arc<Kernels>>>>> = LazyLock::new(Mutex::default);
        let key = Key {
            gpu: cuda.context().index(),
            tf32: cuda.tf32,
            forced: cuda.forced_schedule(),
            cell: scan.cell.clone(),
            batch: scan.batch,
            stores: scan.stores.iter().map(|&(node, _)| node).collect(),
            finals: scan.finals.iter().map(|&(state, _)| state).collect(),
            views: patterns(scan),
        };
        if let Some(known) = lock(&KNOWN).get(&key) {
            return Ok(known.clone());
        }
        let best = Self::best(cuda, scan)?.map(Arc::new);
        Ok(lock(&KNOWN).entry(key).or_insert(best).clone())
    }

    /// Those of the fastest tiling that the GPU can hold, unless stepping would be faster.
    fn best(cuda: &Cuda, scan: &Scan) -> Result<Option<Self>> {
        let Some(analysis) = Analysis::of(scan, cuda.tf32) else { return Ok(None) };
        let mut candidates = search::candidates(&analysis, cuda.limits(), cuda.forced_schedule()).into_iter();
        candidates.find_map(|tiling| Self::new(cuda.context(), &analysis, tiling).transpose()).transpose()
    }

    /// `None` if the GPU cannot hold a whole team at once, in which case its blocks would wait for ever.
    pub fn new(context: &'static Context, analysis: &Analysis<'_>, tiling: Tiling) -> Result<Option<Self>> {
        let source = source::generate(analysis, &tiling);
        let (pack, scan) = (context.function(&source, "pack")?, context.function(&source, "scan")?);
        let choice = tiling.choice;
        let (teams, launch) = (choice.teams(analysis.scan.batch), launch(&tiling, 1));
        let multiprocessors = context.limits().multiprocessors;
        let teams_per_launch = match choice.schedule {
            Schedule::Grid => teams.min(scan.active_blocks(&launch)?.min(1) * multiprocessors / choice.team),
            Schedule::Cluster => teams * scan.active_clusters(&launch)?.min(1),
            _ => teams * scan.active_blocks(&launch)?.min(1),
        };
        Ok((teams_per_launch > 0).then_some(Self { tiling, source, pack, scan, teams_per_launch }))
    }
}

pub fn launch(tiling: &Tiling, teams: usize) -> Launch {
    let choice = &tiling.choice;
    Launch {
        shared_bytes: tiling.shared_bytes,
        cluster: (choice.schedule == Schedule::Cluster).then_some(choice.team as u32),
        cooperative: choice.schedule == Schedule::Grid,
        is_early: false,
        ..Launch::new(teams * choice.team, choice.threads())
    }
}
