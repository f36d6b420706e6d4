import { plugin } from "./plugin.js";

plugin.run();
