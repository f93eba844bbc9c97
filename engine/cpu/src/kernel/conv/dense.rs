//! Convolution as a product whose left-hand rows are read from the image, in a run for each row of taps.

use std::ops::Range;

use ritornello_ir::kernel::View;
use ritornello_ir::{DType, Layout};

use super::blocks::{Blocks, Geometry};
use super::{FLOAT, Job, Method};
use crate::Cpu;
use crate::product::{MAX_ROWS, Packed, Piece, Task, Tiles, parts};
use crate::routine::Operand;

pub struct Dense {
    geometry: Geometry,
    pitch: usize,
    /// The floats in a run.
    depth: usize,
    /// Where a window's runs start: in the image, and in a padded copy of a part of it.
    runs: [Vec<isize>; 2],
    /// The pixels in a row of that copy.
    band_width: usize,
}

impl Dense {
    pub fn new(cpu: &Cpu, geometry: Geometry, weights: &View) -> (Self, Packed) {
        let Geometry { groups, tracks: [down, across], .. } = geometry;
        let (channels, filters, taps) =
            (geometry.channels / groups, geometry.filters / groups, geometry.taps());
        let piece = |tap: usize| {
            let axes = [(groups, filters * channels * taps), (channels, taps), (filters, channels * taps)];
            let layout =
                Layout::new(weights.layout.offset + tap, axes.map(|(size, step)| (size, step as isize)));
            Piece::new(&weights.with(layout), [tap * channels, 0])
        };
        let tiles = Tiles::fitting(cpu.isa, DType::F32, filters);
        // A group's padding lands where the next group's sums will.
        let pitch = (groups - 1) * filters + filters.next_multiple_of(tiles.width);

        let joined = if groups == 1 && across.dilation == 1 { across.kernel } else { 1 };
        let band_width = across.reach(Blocks::new(geometry, pitch).size[1]);
        let runs = [geometry.size[1], band_width].map(|width| {
            let plane = geometry.plane(0, width);
            let start =
                |tap| plane.at(tap / across.kernel * down.dilation, tap % across.kernel * across.dilation);
            (0..taps).step_by(joined).map(|tap| start(tap) as isize).collect()
        });
        let method = Self { geometry, pitch, depth: joined * channels, runs, band_width };
        (method, Packed::new(cpu, tiles, (0..taps).map(piece).collect()))
    }

    /// The block's input from its first tap on, and the runs within that. Only a block that meets padding is copied.
    ///
    /// # Safety
    /// As for [`Method::sum`].
    unsafe fn input(&self, Job { block, image, scratch, .. }: &Job) -> (Operand, &[isize]) {
        let geometry @ Geometry { tracks, .. } = &self.geometry;
        let covered = |axis: usize, windows: &Range<usize>| {
            let start = windows.start * tracks[axis].stride;
            start..start + tracks[axis].reach(windows.len())
        };
        let (area, image) =
            ([covered(0, &block.rows), covered(1, &block.columns)], geometry.plane(*image, geometry.size[1]));
        if (0..2).all(|axis| geometry.inside(axis, &area[axis]) == area[axis]) {
            let [row, column] = [0, 1].map(|axis| area[axis].start - tracks[axis].pads[0]);
            return (image.starting_at(row, column), &self.runs[0]);
        }
        let band = geometry.plane(*scratch, self.band_width);
        // SAFETY: the scratch was sized for the largest block.
        unsafe { geometry.stage(image, &area, band) };
        (band, &self.runs[1])
    }
}

impl Method for Dense {
    fn name(&self) -> &'static str {
        "direct"
    }

    fn pitch(&self) -> usize {
        self.pitch
    }

    fn blocks(&self) -> Blocks {
        Blocks::new(self.geometry, self.pitch)
    }

    fn scratch_bytes(&self, [rows, _]: [usize; 2]) -> usize {
        let Geometry { tracks, channels, .. } = self.geometry;
        let is_padded = tracks.iter().any(|track| track.pads != [0, 0]);
        if is_padded { tracks[0].reach(rows) * self.band_width * channels * FLOAT } else { 0 }
    }

    unsafe fn sum(&self, weights: &Packed, job: &Job) {
        let Geometry { groups, channels, filters, tracks: [down, across], .. } = self.geometry;
        // SAFETY: the job's input is the one that the caller vouches for, and its block lies within that.
        let (input, runs) = unsafe { self.input(job) };
        let (height, width) = (job.block.rows.len(), job.block.columns.len());
        let row_stride = input.column_stride.wrapping_mul(across.stride as isize);
        for group in 0..groups {
            let rhs = weights.matrix(group);
            let Tiles { width: panel_width, routines, .. } = rhs.tiles;
            for panels in parts(rhs.count, routines[width.min(MAX_ROWS) - 1].len()) {
                let column = group * (filters / groups) + panels.start * panel_width;
                for (row, pixels) in
                    (0..height).flat_map(|row| parts(width, MAX_ROWS).map(move |part| (row, part)))
                {
                    let corner = input.at(row * down.stride, pixels.start * across.stride);
                    let address = corner + group * (channels / groups) * FLOAT;
                    let task = Task {
                        lhs: Operand { address, row_stride, column_stride: FLOAT as isize },
                        runs,
                        depth: self.depth,
                        panels: rhs.lines.at(0, panels.start),
                        panel_stride: rhs.lines.column_stride,
                        addend: None,
                        upcoming: (corner, 0),
                        output: job.sums.starting_at(row * width + pixels.start, column),
                    };
                    // SAFETY: the windows lie in the input, and the pitch has room for whole panels.
                    unsafe { routines[pixels.len() - 1][panels.len() - 1](&task) };
                }
            }
        }
    }
}
