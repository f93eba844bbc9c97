//! `RitoModel`.

use std::ffi::CString;

use ritornello::{Error, Model, ModelBuilder, Result};
use ritornello_abi::convert::dtype_code;
use ritornello_abi::sys::{Status, Text};

use crate::error::status;
use crate::options::{self, RitoOptions};
use crate::pointers::{Out, create, free, required, slice, text};

pub struct RitoModel {
    pub model: Model,
    inputs: Ports,
    outputs: Ports,
}

#[repr(C)]
pub struct RitoPort {
    pub name: Text,
    pub dtype: i32,
    pub rank: i32,
    pub shape: *const i64,
}

/// An array of ports, with the names and shapes that they point to.
struct Ports {
    ports: Vec<RitoPort>,
    _contents: Vec<(CString, Vec<i64>)>,
}

impl RitoModel {
    fn build(builder: ModelBuilder) -> Result<Self> {
        let model = builder.build()?;
        let (inputs, outputs) = (Ports::new(&model, model.inputs())?, Ports::new(&model, model.outputs())?);
        Ok(Self { model, inputs, outputs })
    }
}

impl Ports {
    fn new(model: &Model, names: &[String]) -> Result<Self> {
        let port = |name: &String| {
            let declared = model.declared_type(name);
            let axes = declared.and_then(|ty| ty.shape.as_ref());
            let shape: Vec<i64> =
                axes.into_iter().flatten().map(|size| size.map_or(-1, |n| n as i64)).collect();
            let name = CString::new(name.as_str()).map_err(Error::invalid)?;
            let port = RitoPort {
                name: name.as_ptr(),
                dtype: declared.map_or(0, |ty| dtype_code(ty.dtype)),
                rank: axes.map_or(-1, |axes| axes.len() as i32),
                shape: shape.as_ptr(),
            };
            Ok((port, (name, shape)))
        };
        let (ports, _contents) = names.iter().map(port).collect::<Result<_>>()?;
        Ok(Self { ports, _contents })
    }

    fn lend(&self, ports: Out<'_, *const RitoPort>, count: Out<'_, usize>) -> Result<()> {
        let (ports, count) = (required("ports", ports)?, required("count", count)?);
        ports.write(self.ports.as_ptr());
        count.write(self.ports.len());
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_model_from_files(
    net: Text,
    init: Text,
    options: *const RitoOptions,
    model: Out<'_, *mut RitoModel>,
) -> Status {
    create("model", model, || {
        // SAFETY: the header asks for C strings as paths, and for options that start with their size.
        let (net, init, options) = unsafe {
            let init = (!init.is_null()).then(|| text("init", init)).transpose()?;
            (text("net", net)?, init, options::read(options)?)
        };
        let builder = Model::from_file(net)?.options(options);
        RitoModel::build(init.into_iter().try_fold(builder, ModelBuilder::init_file)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rito_model_from_memory(
    net: *const u8,
    net_bytes: usize,
    init: *const u8,
    init_bytes: usize,
    options: *const RitoOptions,
    model: Out<'_, *mut RitoModel>,
) -> Status {
    create("model", model, || {
        // SAFETY: the header asks for buffers of the sizes given, and for options that start with their size.
        let (net, init, options) = unsafe {
            let init =
                (!init.is_null() || init_bytes > 0).then(|| slice("init", init, init_bytes)).transpose()?;
            (slice("net", net, net_bytes)?, init, options::read(options)?)
        };
        let builder = Model::from_bytes(net)?.options(options);
        RitoModel::build(init.into_iter().try_fold(builder, ModelBuilder::init_bytes)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rito_model_free(model: Option<Box<RitoModel>>) {
    free(model);
}

#[unsafe(no_mangle)]
extern "C" fn rito_model_inputs(
    model: Option<&RitoModel>,
    ports: Out<'_, *const RitoPort>,
    count: Out<'_, usize>,
) -> Status {
    status(|| required("model", model)?.inputs.lend(ports, count))
}

#[unsafe(no_mangle)]
extern "C" fn rito_model_outputs(
    model: Option<&RitoModel>,
    ports: Out<'_, *const RitoPort>,
    count: Out<'_, usize>,
) -> Status {
    status(|| required("model", model)?.outputs.lend(ports, count))
}
