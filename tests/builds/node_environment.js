// Lets a program that Emscripten built read Node's environment, such as FOVEA_SWEEP_PERCENT.
Module.preRun = () => Object.assign(ENV, process.env);
