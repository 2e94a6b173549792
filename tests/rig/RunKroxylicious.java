import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.internal.config.Features;

/** Runs Kroxylicious with the configuration that is its argument. */
public final class RunKroxylicious {
    public static void main(String[] arguments) {
        var parser = new ConfigParser();
        var configuration = parser.parseConfiguration(arguments[0]);
        new KafkaProxy(parser, configuration, Features.defaultFeatures()).startup().block();
    }
}
