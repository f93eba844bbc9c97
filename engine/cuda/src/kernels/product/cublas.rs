//! Owning wrappers of cuBLASLt.
//!
//! The library is column-major, so it is asked for the transposed product, `rhs' * lhs'`.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use ritornello_core::device::Address;
use ritornello_core::{Error, ErrorKind, Result};
use ritornello_ir::DType;
use ritornello_ir::kernel::{MatMul, View};

use crate::driver::{Context, Stream};
use crate::libraries::Library;
use crate::libraries::cublaslt::{self as sys, cublasStatus_t as Status, cudaDataType};
use crate::lock;

/// A way to compute one product, with the workspace that it needs.
pub type Algorithm = sys::cublasLtMatmulHeuristicResult_t;

/// The description of one product.
pub struct Gemm {
    context: &'static Context,
    library: usize,
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// Of `rhs`, `lhs` and the output.
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    is_double: bool,
}

/// The memory of one product.
#[derive(Clone, Copy)]
pub struct Operands {
    pub lhs: Address,
    pub rhs: Address,
    pub output: Address,
    pub workspace: Address,
    pub addend: Addend,
}

/// What is added to a product.
#[derive(Clone, Copy)]
pub enum Addend {
    Nothing,
    /// A row vector at that address.
    Bias(Address),
    /// What the output held before.
    Output,
}

/// A descriptor, and the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> Status);

// SAFETY: a descriptor is plain host memory, tied to no thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and queued products do not refer to it.
        let _ = unsafe { (self.1)(self.0) };
    }
}

impl<T> Owned<T> {
    fn new(create: impl FnOnce(*mut *mut T) -> Status, destroy: unsafe fn(*mut T) -> Status) -> Result<Self> {
        let mut handle = null_mut();
        check(create(&mut handle)).map(|()| Self(handle, destroy))
    }

    fn set<A, V>(
        &self,
        set: unsafe fn(*mut T, A, *const c_void, usize) -> Status,
        attribute: A,
        value: V,
    ) -> Result<()> {
        // SAFETY: the descriptor is alive, and the library checks the size against the attribute.
        check(unsafe { set(self.0, attribute, (&raw const value).cast(), size_of::<V>()) })
    }
}

impl Gemm {
    /// Sums are in `F32`, or `F64` for that type. The output of half types may be `F32`.
    pub fn new(
        context: &'static Context,
        MatMul { lhs, rhs, output, .. }: &MatMul,
        tf32: bool,
    ) -> Result<Self> {
        let library = library(context)?;
        let is_double = lhs.dtype == DType::F64;
        let compute = match lhs.dtype {
            DType::F64 => sys::cublasComputeType_t::CUBLAS_COMPUTE_64F,
            DType::F32 if tf32 => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let scale = data_type(lhs.dtype.computed_as());
        // SAFETY: the library is loaded, and the pointer is valid.
        let create = |handle| unsafe { sys::cublasLtMatmulDescCreate(handle, compute, scale) };
        let operation = Owned::new(create, sys::cublasLtMatmulDescDestroy)?;
        for (attribute, view) in [(CUBLASLT_MATMUL_DESC_TRANSA, rhs), (CUBLASLT_MATMUL_DESC_TRANSB, lhs)] {
            operation.set(sys::cublasLtMatmulDescSetAttribute, attribute, i32::from(!is_row_major(view)))?;
        }
        Ok(Self {
            context,
            library,
            operation,
            layouts: [layout(rhs)?, layout(lhs)?, layout(output)?],
            is_double,
        })
    }

    /// The library's first choice, if it has one, for operands of that alignment in bytes.
    ///
    /// Timing its other choices would make results differ from one process to the next.
    pub fn choose(
        &mut self,
        addend: Addend,
        alignment: usize,
        workspace_bytes: usize,
    ) -> Result<Option<Algorithm>> {
        let _entered = self.context.enter()?;
        self.set_epilogue(addend)?;
        // SAFETY: the pointer is valid.
        let create = |handle| unsafe { sys::cublasLtMatmulPreferenceCreate(handle) };
        let preference = Owned::new(create, sys::cublasLtMatmulPreferenceDestroy)?;
        let set = sys::cublasLtMatmulPreferenceSetAttribute;
        preference.set(set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes as u64)?;
        // The other schemes add the parts of a split sum in the output's type.
        let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        preference.set(set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme as u32)?;
        for attribute in [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ] {
            preference.set(set, attribute, alignment as u32)?;
        }
        let [a, b, c] = self.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: all zeros is a valid result, the descriptors are alive, and there is room for one result.
        unsafe {
            let (mut best, mut found) = (std::mem::zeroed(), 0);
            let (library, operation) = (self.library as _, self.operation.0);
            match sys::cublasLtMatmulAlgoGetHeuristic(
                library,
                operation,
                a,
                b,
                c,
                c,
                preference.0,
                1,
                &mut best,
                &mut found,
            ) {
                Status::CUBLAS_STATUS_NOT_SUPPORTED => Ok(None),
                status => check(status).map(|()| (found > 0).then_some(best)),
            }
        }
    }

    /// Queues the product.
    ///
    /// # Safety
    /// The operands are valid for the views and for the algorithm, which was chosen for their kind.
    pub unsafe fn enqueue(
        &mut self,
        stream: &Stream,
        algorithm: &Algorithm,
        operands: Operands,
    ) -> Result<()> {
        let _entered = self.context.enter()?;
        self.set_epilogue(operands.addend)?;
        let scale = |one: bool| -> *const c_void {
            match self.is_double {
                true => std::ptr::from_ref::<f64>(if one { &1.0 } else { &0.0 }).cast(),
                false => std::ptr::from_ref::<f32>(if one { &1.0 } else { &0.0 }).cast(),
            }
        };
        let [a, b, c] = self.layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the caller vouches for the operands and the workspace, and the descriptors are alive.
        check(unsafe {
            sys::cublasLtMatmul(
                self.library as _,
                self.operation.0,
                scale(true),
                operands.rhs as _,
                a,
                operands.lhs as _,
                b,
                scale(matches!(operands.addend, Addend::Output)),
                operands.output as _,
                c,
                operands.output as _,
                c,
                &algorithm.algo,
                operands.workspace as _,
                algorithm.workspaceSize,
                stream.handle().cast(),
            )
        })
    }

    fn set_epilogue(&mut self, addend: Addend) -> Result<()> {
        let (epilogue, bias) = match addend {
            Addend::Bias(address) => (sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS, address),
            _ => (sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_DEFAULT, 0),
        };
        let set = sys::cublasLtMatmulDescSetAttribute;
        self.operation.set(set, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
        self.operation.set(set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)
    }
}

/// The library's handle for a GPU. Threads may share it, and it lasts for the process.
fn library(context: &Context) -> Result<usize> {
    static HANDLES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    Library::CublasLt.load()?.target(context.limits().architecture)?;
    let mut handles = lock(&HANDLES);
    if let Some(&handle) = handles.get(&context.index()) {
        return Ok(handle);
    }
    let (_entered, mut handle) = (context.enter()?, null_mut());
    // SAFETY: the library is loaded, and the pointer is valid.
    check(unsafe { sys::cublasLtCreate(&mut handle) })?;
    Ok(*handles.entry(context.index()).or_insert(handle as usize))
}

fn is_row_major(View { layout, .. }: &View) -> bool {
    let (rows, columns) = (layout.shape[1], layout.shape[2]);
    (columns == 1 || layout.strides[2] == 1) && (rows == 1 || layout.strides[1] >= columns as isize)
}

/// The matrices of a view as they lie in memory.
fn layout(view: &View) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>> {
    let (shape, strides) = (&view.layout.shape, &view.layout.strides);
    let (dense, spaced) = if is_row_major(view) { (2, 1) } else { (1, 2) };
    let (rows, columns) = (shape[dense] as u64, shape[spaced] as u64);
    let leading = (strides[spaced] as i64).max(rows as i64);
    // SAFETY: the library is loaded, and the pointer is valid.
    let create = |handle| unsafe {
        sys::cublasLtMatrixLayoutCreate(handle, data_type(view.dtype), rows, columns, leading)
    };
    let layout = Owned::new(create, sys::cublasLtMatrixLayoutDestroy)?;
    if shape[0] > 1 {
        let groups = i32::try_from(shape[0])
            .map_err(|_| Error::device(format_args!("{} matrices are too many for cuBLASLt", shape[0])))?;
        let set = sys::cublasLtMatrixLayoutSetAttribute;
        layout.set(set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, groups)?;
        layout.set(set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides[0] as i64)?;
    }
    Ok(layout)
}

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F64 => cudaDataType::CUDA_R_64F,
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        _ => cudaDataType::CUDA_R_32F,
    }
}

fn check(status: Status) -> Result<()> {
    let kind =
        if status == Status::CUBLAS_STATUS_ALLOC_FAILED { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    status.result().map_err(|_| Error::new(kind, format_args!("cuBLASLt failed ({status:?})")))
}
