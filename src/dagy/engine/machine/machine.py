from dagy.engine.machine.decisions import Machine as Machine
