/* Prints the body of http://ARG/, found with the C library's resolver. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = argc == 2 ? getaddrinfo(argv[1], "80", &hints, &found) : EAI_NONAME;
	if (err) {
		fprintf(stderr, "%s\n", gai_strerror(err));
		return 1;
	}
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	if (connect(fd, found->ai_addr, found->ai_addrlen) || dprintf(fd, "GET / HTTP/1.0\r\n\r\n") < 0) {
		perror(argv[1]);
		return 1;
	}
	FILE *response = fdopen(fd, "r");
	char line[256];
	while (fgets(line, sizeof line, response) && strcmp(line, "\r\n")) {
	}
	return !fgets(line, sizeof line, response) || fputs(line, stdout) < 0;
}
