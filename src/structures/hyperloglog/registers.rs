//! Registers at a byte each, where unions are built.
//!
//! They lie in four planes: register `i` is at `i / 4` in plane `i % 4`. Each plane then takes one
//! field of the dense encoding's groups, and a vector of them is merged without being interleaved
//! again. Every value is below 64.

use multiversion::multiversion;

use super::dense::{self, GROUPS, Packed};
use super::estimate::Histogram;
use super::packed_max::packed_max;
use super::parameters::{Observation, REGISTERS};
use super::sparse::Run;

type Planes = [[u8; GROUPS]; 4];

#[repr(align(64))]
pub(super) struct Registers(Planes);

impl Registers {
    pub fn new() -> Self {
        Self([[0; GROUPS]; 4])
    }

    pub fn absorb_runs(&mut self, runs: impl Iterator<Item = Run>) {
        let mut first = 0;
        for run in runs {
            if run.rank > 0 {
                for index in first..first + run.len {
                    let register = &mut self.0[index % 4][index / 4];
                    *register = run.rank.max(*register);
                }
            }
            first += run.len;
        }
    }

    pub fn absorb_packed(&mut self, sketches: &[&Packed]) {
        match sketches {
            [] => {}
            [only] => absorb_groups(&mut self.0, &only[1..]),
            many => absorb_groups(&mut self.0, &packed_max(many)),
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        for (own, other) in self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened()) {
            *own = (*own).max(*other);
        }
    }

    pub fn pack_into(&self, packed: &mut [u8]) {
        pack(&self.0, packed);
    }

    /// The nonzero registers, in order.
    pub fn observations(&self) -> impl Iterator<Item = Observation> {
        (0..REGISTERS).filter_map(|index| {
            let rank = self.0[index % 4][index / 4];
            (rank > 0).then_some(Observation { index, rank })
        })
    }

    pub fn histogram(&self) -> Histogram {
        // Neighbours often hold the same rank. A table per plane keeps each increment from waiting
        // for the one before.
        let mut tables = [[0u32; 256]; 4];
        for group in 0..GROUPS {
            for (table, plane) in tables.iter_mut().zip(&self.0) {
                table[usize::from(plane[group])] += 1;
            }
        }
        let mut histogram = Histogram::default();
        for table in &tables {
            for (rank, &registers) in (0..64).zip(table) {
                histogram.add_run(rank, registers as usize);
            }
        }
        histogram
    }
}

// These are plain loops, vectorised by the compiler for each instruction set and chosen at run
// time. NEON needs no version of its own: every AArch64 processor has it.

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vbmi", "x86_64+avx2"))]
fn absorb_groups(planes: &mut Planes, packed: &[u8]) {
    for (group, &bytes) in (0..GROUPS).zip(packed.as_chunks().0) {
        for (plane, rank) in planes.iter_mut().zip(dense::unpack(bytes)) {
            plane[group] = plane[group].max(rank);
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vbmi", "x86_64+avx2"))]
fn pack(planes: &Planes, packed: &mut [u8]) {
    let [a, b, c, d] = planes;
    for (group, bytes) in (0..GROUPS).zip(packed.as_chunks_mut().0) {
        *bytes = dense::pack([a[group], b[group], c[group], d[group]]);
    }
}
