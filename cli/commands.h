// The subcommands. Each takes the arguments from its own name on, and returns the exit status.
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

int train_command(int argc, char **argv);
int finetune_command(int argc, char **argv);
int predict_command(int argc, char **argv);
int evaluate_command(int argc, char **argv);
int quantize_command(int argc, char **argv);
int export_command(int argc, char **argv);
int gradcheck_command(int argc, char **argv);
int inspect_command(int argc, char **argv);
int devices_command(int argc, char **argv);

#endif
