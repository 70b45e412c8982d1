//! Puts a kernel's MLIR into a module of HLO.

/// The first line gives the call's operands and its result: `// f32[8,128] s32[1] -> f32[8,128]`.
pub fn as_hlo(kernel: &str) -> Option<String> {
    let (signature, mlir) = kernel.strip_prefix("// ")?.split_once('\n')?;
    let (operands, result) = signature.split_once("->")?;
    let (mut parameters, mut names) = (String::new(), Vec::new());
    for (number, shape) in operands.split_whitespace().enumerate() {
        parameters += &format!("x{number} = {shape} parameter({number})\n");
        names.push(format!("x{number}"));
    }
    let configuration = serde_json::json!({"custom_call_config": {"mlir": mlir}});
    let call = format!("custom-call({}), custom_call_target=\"tpu_custom_call\"", names.join(", "));
    Some(format!("ENTRY main {{\n{parameters}y = {result} {call}, backend_config={configuration}\n}}"))
}
