package compile

var gatewaySupport = []Support{}
