from qbsh_eval.cli import main

main(prog_name="qbsh-eval")
